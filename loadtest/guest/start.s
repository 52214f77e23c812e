# The guest's ring 0: its tables, its way into ring 3, and its sleep, which `hlt` there traps to.

.macro set_gate vector, handler
    mov $\handler, %eax
    mov %ax, idt + 16 * \vector
    movl $0x8E000010, idt + 16 * \vector + 2
    shr $16, %eax
    mov %ax, idt + 16 * \vector + 6
.endm

.text
.global _start
_start:
    mov $0xFF, %al                  # Mask the PIC.
    out %al, $0x21
    mov $top_table, %eax
    mov %rax, %cr3
    mov %cr4, %rax
    or $0x600, %eax                 # SSE
    mov %rax, %cr4
    mov $task, %eax
    mov %ax, task_segment + 2
    shr $16, %eax
    mov %al, task_segment + 4
    mov %ah, task_segment + 7
    lgdt gdt_pointer
    mov $0x30, %eax
    ltr %ax
    set_gate 13, sleep
    set_gate {vector}, interrupt
    lidt idt_pointer
    mov $trap_stack, %esp
    push $0x23
    push $stack - 8
    push $0x202
    push $0x2B
    push ${main}
    iretq

sleep:
    cmpb $0, interrupted
    jne 0f
    sti
    hlt
    cli
    jmp sleep
0:  movb $0, interrupted
    add $8, %rsp                    # Drop the error code, and go on after the `hlt`.
    incq (%rsp)
    iretq

interrupt:
    movb $1, interrupted
    iretq

.data
.balign 4096
top_table:
    .quad middle_table + 0x27       # Present, writable, for ring 3, and accessed.
.balign 4096
middle_table:
    .quad large_pages + 0x27, large_pages + 0x1027, large_pages + 0x2027, large_pages + 0x3027
.balign 4096
large_pages:
    .set page, 0
    .rept 2048
    .quad page << 21 | 0xE7         # Also dirty, and of 2 MiB.
    .set page, page + 1
    .endr

gdt:                                # Code and data for ring 0, then data and code for ring 3.
    .quad 0, 0, 0x00AF9B000000FFFF, 0x00CF93000000FFFF, 0x00CFF3000000FFFF, 0x00AFFB000000FFFF
task_segment:
    .quad 0x0000890000000067, 0
gdt_pointer:
    .word 63
    .quad gdt
idt_pointer:
    .word {vector} * 16 + 15
    .quad idt
interrupted:
    .byte 0
.balign 16
task:
    .long 0
    .quad trap_stack
    .fill 100
idt:
    .fill {vector} * 16 + 16
    .fill 256
trap_stack:
    .fill 2048
stack:
