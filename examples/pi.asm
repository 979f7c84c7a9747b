global main
extern printf
section .text
main:   lea rdi, [rel format]
        movsd xmm0, [rel pi]
        call printf wrt ..plt
        xor eax, eax
        ret
format: db "%f", 10, 0
pi:     dq 3.14159
