#include <stdio.h>

int main(void)
{
    char letter = 'x';
    int count = 7;
    long pair[2] = {10, 20};
    printf("letter %p, count %p, pair %p\n", (void *)&letter, (void *)&count, (void *)pair);
    return 0;
}
