import os

import numpy

SIZE = 102  # fake
SLOPE = 103  # module_constant
TABLE = {"slope": [104]}  # table
FROM_A_FILE = int(numpy.loadtxt("rate.txt"))
CORES = len(os.sched_getaffinity(0))
