#include "textflag.h"

#define SYS_wait4 61
#define SYS_kill 62
#define SYS_rt_sigtimedwait 128
#define SYS_prctl 157
#define SYS_exit_group 231
#define PR_SET_NAME 15
#define WNOHANG 1
#define SIGCHLD 17

// reaper is a whole program, and is copied to where it runs: it refers to
// nothing outside itself. It starts with its child's pid in BX and every signal blocked.
TEXT reaper<>(SB), NOSPLIT|NOFRAME, $0
	MOVL $PR_SET_NAME, DI
	MOVQ 8(SP), SI // argv[0]
	ADDQ $6, SI    // past "/sbin/"
	MOVL $SYS_prctl, AX
	SYSCALL

	LEAQ -64(SP), R12 // the set of all signals, and then a child's status
	MOVQ $-1, (R12)

reap:
	MOVQ  $-1, DI
	LEAQ  8(R12), SI
	MOVL  $WNOHANG, DX
	XORL  R10, R10
	MOVL  $SYS_wait4, AX
	SYSCALL
	CMPQ  AX, BX
	JEQ   ended
	TESTQ AX, AX
	JGT   reap

	MOVQ  R12, DI
	XORL  SI, SI
	XORL  DX, DX
	MOVL  $8, R10
	MOVL  $SYS_rt_sigtimedwait, AX
	SYSCALL
	TESTQ AX, AX
	JLE   reap
	CMPQ  AX, $SIGCHLD
	JEQ   reap

	MOVQ BX, DI
	MOVQ AX, SI
	MOVL $SYS_kill, AX
	SYSCALL
	JMP  reap

ended:
	MOVL 8(R12), DI
	MOVL DI, AX
	SHRL $8, DI
	ANDL $0x7f, AX // the signal that killed it, if one did
	JEQ  exit
	LEAL 128(AX), DI

exit:
	MOVL $SYS_exit_group, AX
	SYSCALL

// func reaperCode() *[256]byte
TEXT ·reaperCode(SB), NOSPLIT, $0-8
	LEAQ reaper<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET
