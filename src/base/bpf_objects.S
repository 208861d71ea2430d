/* Embeds the BPF objects. The build puts their folder on the assembler's include path. */
	.macro embed name
	.section .rodata
	.balign 8
	.globl \name\()_bpf_start, \name\()_bpf_end
	.hidden \name\()_bpf_start, \name\()_bpf_end
\name\()_bpf_start:
	.incbin "\name\().bpf.o"
\name\()_bpf_end:
	.endm

	embed hooked
	embed stepped
	embed redirect

	.section .note.GNU-stack, "", @progbits
