/* A deliberate bug: this declaration leaves out the `stdcall` that first_letter.c has. */
char first_letter(const char *text);

int is_greeting(const char *text)
{
    return first_letter(text) == 'h';
}

int main(void)
{
    return !is_greeting("hello");
}
