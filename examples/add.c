int add(int left, int right)
{
    int sum = left + right;
    return sum;
}

int three(void)
{
    return add(1, 2);
}

int main(void)
{
    return three() != 3;
}
