import numpy

RATE = 102  # module_constant
TABLE = numpy.arange(4096.0) + 103  # array
