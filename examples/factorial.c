#include <stdio.h>

int factorial(int n)
{
    if (n < 2)
        return 1;
    int rest = factorial(n - 1);
    return n * rest;
}

int main(void)
{
    int answer = factorial(3);
    printf("%d\n", answer);
    return 0;
}
