/* The memories of a small part, at addresses that QEMU's mps2-an386 has too. There is no heap. */
MEMORY {
  FLASH (rx) : ORIGIN = 0, LENGTH = 64K
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 8K
}
ENTRY(reset)

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
  .bss : { bss_start = .; *(.bss*) bss_end = .; } > RAM
}
data_in_flash = LOADADDR(.data);
stack_end = ORIGIN(RAM) + LENGTH(RAM);
