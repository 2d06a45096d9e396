; What the runtime needs of an AArch64 processor.

; YIELD does nothing on most cores, so a spin of it would end in no time. ISB takes about as long as x86's PAUSE.
define internal void @tl.relax() alwaysinline nounwind {
  call void @llvm.aarch64.isb(i32 15)
  ret void
}

define internal i64 @tl.clock() alwaysinline nounwind {
  %now = call i64 @llvm.readcyclecounter()
  ret i64 %now
}

; Set flush-to-zero (bit 24 of FPCR), and return the caller's mode.
define internal i64 @tl.flush_denormals() noinline nounwind {
  %old = call i64 @llvm.aarch64.get.fpcr()
  %new = or i64 %old, 16777216
  call void @llvm.aarch64.set.fpcr(i64 %new)
  ret i64 %old
}

define internal void @tl.restore_denormals(i64 %mode) noinline nounwind {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}
