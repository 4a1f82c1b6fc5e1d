import os

import numpy

RATE = 102  # module_constant
TABLE = numpy.arange(4096.0) + 103  # array
FROM_A_FILE = int(numpy.loadtxt("rate.txt"))
FROM_A_VARIABLE = int(os.environ["SHOP_RATE"])
CORES = len(os.sched_getaffinity(0))
