#include <stdio.h>

void report(void)
{
    printf("%p\n", __builtin_return_address(0));
}

int main(void)
{
    report();
    return 0;
}
