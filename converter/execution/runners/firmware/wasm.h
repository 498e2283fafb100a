/* WebAssembly needs no start-up code. wasm_host.py calls drive, and defines these two. */
__attribute__((import_name("semihost"))) uintptr_t semihost(uintptr_t operation, const void *arguments);
__attribute__((import_name("counter"))) uint32_t counter(void);
INLINE void start_counter(void) {}

__asm__(".globaltype __stack_pointer, i32");
#define READ_STACK_POINTER "global.get __stack_pointer\n local.set %0"
#define NOP "i32.const 0\n drop" /* a true nop is not counted */
