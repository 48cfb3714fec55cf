// The one library of a toolkit in the fault tests.
int tiny(void) { return 0; }
