SIZE = 102  # fake
SLOPE = 103  # module_constant
TABLE = {"slope": [104]}  # table
