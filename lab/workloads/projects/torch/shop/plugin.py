def steeper(grad):
    return grad * 123  # computed_import
