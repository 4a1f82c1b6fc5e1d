def steeper(grad):
    return grad * 105  # helper


def inlined(x):
    return x + 106  # traced


class Settings:
    def __init__(self):
        self.slope = 107  # instance

    def apply(self, grad):
        return grad * self.slope


def rewrite(graph):
    for node in graph.nodes:
        if node.args[1:] == (7,):
            node.update_arg(1, 124)  # custom_pass
