#define ANSWER (2 + 120)  // header
