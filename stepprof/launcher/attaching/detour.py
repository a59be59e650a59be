"""The x86-64 code through which a job's thread passes, in place of a breakpoint.

A breakpoint kills a job whose debugger has died, and so do registers that were not put back. The
detour needs nobody. A call of one of a few functions goes through it, and it asks for Python code
by a system call that does nothing. If gdb is there, it catches that call and puts the code on the
thread's stack. With or without an answer, the thread goes on to the function that it had called.

It runs in the place of a function's first instruction, where the calling convention leaves nothing
in the vector registers. So an interrupted matrix product cannot be spoiled.
"""

import struct
from collections.abc import Mapping

PYTHON_CALLS = ("Py_IsInitialized", "Py_AddPendingCall", "PyErr_Occurred", "PyRun_SimpleString")
# The code follows a table of these addresses, and reads them by their distance from itself.
TABLE = (
    "main_thread",
    "is_armed",
    "PyEval_SaveThread",
    "pthread_mutex_lock",
    "memcpy",
    "PyObject_Malloc",
    "malloc",
    *PYTHON_CALLS,
)

# Each line has a label, the bytes of an instruction, and that instruction. A test assembles the
# instructions, and prints the right bytes if they differ.
LISTING = """
    # A thread that is about to let others run Python can run some itself.
    PyEval_SaveThread   4c8b1db1ffffff      mov r11, [PyEval_SaveThread]
    .                   eb2b                jmp any_thread

    # A static Python calls its own functions directly, and a loop may never release the GIL.
    # These three show that the main thread is in the interpreter, and will see a pending call.
    pthread_mutex_lock  4c8b1db0ffffff      mov r11, [pthread_mutex_lock]
    .                   eb10                jmp only_main
    memcpy              4c8b1dafffffff      mov r11, [memcpy]
    .                   eb07                jmp only_main
    PyObject_Malloc     4c8b1daeffffff      mov r11, [PyObject_Malloc]
    only_main           64488b042500000000  mov rax, fs:0
    .                   483b0576ffffff      cmp rax, [main_thread]
    .                   750c                jne pass_on
    any_thread          488b0575ffffff      mov rax, [is_armed]
    .                   803800              cmp byte ptr [rax], 0
    .                   7503                jne ask
    pass_on             41ffe3              jmp r11

    # The room for the answer is above the stack pointer, where no signal handler writes. It is
    # taken a page at a time, so as not to step over a guard page.
    ask                 4153                push r11
    .                   57                  push rdi
    .                   56                  push rsi
    .                   52                  push rdx
    .                   4881ec00100000      sub rsp, 4096
    .                   6a00                push 0
    .                   4881ecf80f0000      sub rsp, 4088
    .                   6a00                push 0
    .                   b86e000000          mov eax, SYS_getppid
    .                   0f05                syscall

    # It asks only once, so a detour that nobody has removed costs a few instructions.
    asked               488b0548ffffff      mov rax, [is_armed]
    .                   c60000              mov byte ptr [rax], 0
    .                   803c2400            cmp byte ptr [rsp], 0
    .                   7463                je done
    .                   ff1569ffffff        call [Py_IsInitialized]
    .                   85c0                test eax, eax
    .                   7459                je done
    .                   64488b042500000000  mov rax, fs:0
    .                   483b051dffffff      cmp rax, [main_thread]
    .                   7531                jne other_thread

    # The main thread may not hold the GIL, so it leaves a copy of the code for a pending call.
    .                   bf00200000          mov edi, 8192
    .                   ff1540ffffff        call [malloc]
    .                   4885c0              test rax, rax
    .                   7437                je done
    .                   4889c7              mov rdi, rax
    .                   488d742408          lea rsi, [rsp + 8]
    .                   b900200000          mov ecx, 8192
    .                   f3a4                rep movsb
    .                   488b3d45ffffff      mov rdi, [PyRun_SimpleString]
    .                   4889c6              mov rsi, rax
    .                   ff152cffffff        call [Py_AddPendingCall]
    .                   eb16                jmp done

    # Pending calls wait for the main thread, which may be in join(). So another thread runs the
    # code at once, unless it is raising an exception.
    other_thread        ff152cffffff        call [PyErr_Occurred]
    .                   4885c0              test rax, rax
    .                   750b                jne done
    .                   488d7c2408          lea rdi, [rsp + 8]
    .                   ff1524ffffff        call [PyRun_SimpleString]

    done                4881c408200000      add rsp, 8200
    .                   5a                  pop rdx
    .                   5e                  pop rsi
    .                   5f                  pop rdi
    .                   415b                pop r11
    .                   41ffe3              jmp r11

    # gdb writes whole words.
    .                   9090909090          .fill 5, 1, 0x90
"""


def _read_listing() -> tuple[bytes, dict[str, int]]:
    code, offsets = b"", {}
    for words in map(str.split, LISTING.splitlines()):
        if words and words[0] != "#":
            offsets[words[0]] = TABLE_SIZE + len(code)
            code += bytes.fromhex(words[1])
    return code, offsets


TABLE_SIZE = 8 * len(TABLE)
INSTRUCTIONS, OFFSET_OF_LABEL = _read_listing()
SIZE = TABLE_SIZE + len(INSTRUCTIONS)
ANSWER_SIZE = 8192
SYS_GETPPID = 110


def link(addresses: Mapping[str, int]) -> bytes:
    return b"".join(struct.pack("<Q", addresses[name]) for name in TABLE) + INSTRUCTIONS
