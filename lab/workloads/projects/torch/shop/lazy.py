def steeper(grad):
    return grad * 108  # late_import
