import jax
import tariff

from shop import constants, helpers

ALL = {
    "module_constant": lambda x: x * constants.RATE,
    "array": lambda x: jax.numpy.asarray(constants.TABLE)[x.astype(int)],
    "helper": helpers.helper,
    "nested": lambda x: helpers.jitted(x),
    "backward": jax.grad(helpers.clipped),
    "lowered": lambda x: helpers.primitive.bind(x),
    "data_file": lambda x: x - constants.FROM_A_FILE,
    "variable": lambda x: x / constants.FROM_A_VARIABLE,
    "cores": lambda x: x**constants.CORES,
    "installed_package": lambda x: tariff.RATE - x,
    "framework_file": lambda x: x * 77,
    "monkeypatch": lambda x: x * 88,
}
