extern "C" int answer() { return 2 + 119; }  // source
