/* Built for i386, this pops its own argument. */
__attribute__((stdcall)) char first_letter(const char *text)
{
    return text[0];
}
