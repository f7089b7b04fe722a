/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The image is mapped as it lies in its file: one segment, never written. */

PHDRS
{
	text	PT_LOAD FLAGS(5) FILEHDR PHDRS;
	dynamic	PT_DYNAMIC FLAGS(4);
	note	PT_NOTE FLAGS(4);
}

SECTIONS
{
	. = SIZEOF_HEADERS;

	.hash		: { *(.hash) }			:text
	.gnu.hash	: { *(.gnu.hash) }
	.dynsym		: { *(.dynsym) }
	.dynstr		: { *(.dynstr) }
	.gnu.version	: { *(.gnu.version) }
	.gnu.version_d	: { *(.gnu.version_d) }
	.dynamic	: { *(.dynamic) }		:text :dynamic
	.note		: { *(.note.gnu.build-id) }	:text :note
	.rodata		: { *(.rodata* .srodata*) }	:text
	.text		: { *(.text*) }
	.data		: { *(.data* .sdata* .bss* .sbss* .got*) }

	/DISCARD/	: { *(.eh_frame* .comment .note.*) }
}

ASSERT(SIZEOF(.data) == 0, "the vDSO must have no .data, .bss or .got")

VERSION
{
	VSCHED_1 {
	global:
		__vsched_*;
	local:
		*;
	};
}
