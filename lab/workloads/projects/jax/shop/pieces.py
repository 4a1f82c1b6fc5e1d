import jax

from shop import constants, helpers

ALL = {
    "module_constant": lambda x: x * constants.RATE,
    "array": lambda x: jax.numpy.asarray(constants.TABLE)[x.astype(int)],
    "helper": helpers.helper,
    "nested": lambda x: helpers.jitted(x),
    "backward": jax.grad(helpers.clipped),
    "lowered": lambda x: helpers.primitive.bind(x),
}
