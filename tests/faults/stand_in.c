// For systemctl and g++ in the fault tests, where neither would write to the node's disks.
#include <stdio.h>

int main(void) { return puts("ActiveState=active") < 0; }
