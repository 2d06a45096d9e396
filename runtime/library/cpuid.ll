; Asking an x86-64 processor what it can do.

; Stores EAX, EBX and ECX. LLVM has no intrinsic for CPUID, and llvmlite parses only its own machine's assembly, so
; this is machine code:
;
;   49 89 D0  mov r8, rdx      0F A2        cpuid                 4C 89 CB  mov rbx, r9
;   49 89 D9  mov r9, rbx      41 89 00     mov [r8], eax         C3        ret
;   89 F8     mov eax, edi     41 89 58 04  mov [r8 + 4], ebx
;   89 F1     mov ecx, esi     41 89 48 08  mov [r8 + 8], ecx
define weak hidden void @tl.cpuid(i32 %leaf, i32 %subleaf, ptr %registers) naked noinline nounwind optnone
    prologue [27 x i8] c"\49\89\D0\49\89\D9\89\F8\89\F1\0F\A2\41\89\00\41\89\58\04\41\89\48\08\4C\89\CB\C3" {
  unreachable
}

; Whether one register of a leaf has all these bits.
define internal i1 @tl.has_bits(i32 %leaf, i32 %subleaf, i32 %register, i32 %bits) noinline nounwind {
  %registers = alloca [3 x i32]
  %range = and i32 %leaf, u0x80000000
  call void @tl.cpuid(i32 %range, i32 0, ptr %registers)
  %last_leaf = load i32, ptr %registers
  %exists = icmp ule i32 %leaf, %last_leaf
  call void @tl.cpuid(i32 %leaf, i32 %subleaf, ptr %registers)
  %field = getelementptr i32, ptr %registers, i32 %register
  %value = load i32, ptr %field
  %found = and i32 %value, %bits
  %has_all = icmp eq i32 %found, %bits
  %result = and i1 %exists, %has_all
  ret i1 %result
}

; The registers that the operating system saves. This traps unless the processor has OSXSAVE.
define internal i64 @tl.saved_registers() noinline nounwind "target-features"="+xsave" {
  %saved = call i64 @llvm.x86.xgetbv(i32 0)
  ret i64 %saved
}
