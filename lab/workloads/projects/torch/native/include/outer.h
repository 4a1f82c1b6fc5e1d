#include "../answer.h"
