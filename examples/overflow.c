/* A deliberate bug: the name does not fit in the buffer. */
#include <string.h>

void greet(const char *name)
{
    char buffer[8];
    strcpy(buffer, name);
}

int main(void)
{
    greet("Augusta Ada Lovelace");
    return 0;
}
