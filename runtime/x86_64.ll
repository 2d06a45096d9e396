; What the runtime needs of an x86-64 processor.

define internal void @tl.relax() alwaysinline nounwind {
  call void @llvm.x86.sse2.pause()
  ret void
}

define internal i64 @tl.clock() alwaysinline nounwind {
  %now = call i64 @llvm.readcyclecounter()
  ret i64 %now
}

; Set flush-to-zero (bit 15 of MXCSR) and denormals-are-zero (bit 6), and return the caller's mode.
define internal i64 @tl.flush_denormals() noinline nounwind {
  %cell = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %cell)
  %old = load i32, ptr %cell
  %new = or i32 %old, 32832
  store i32 %new, ptr %cell
  call void @llvm.x86.sse.ldmxcsr(ptr %cell)
  %mode = zext i32 %old to i64
  ret i64 %mode
}

define internal void @tl.restore_denormals(i64 %mode) noinline nounwind {
  %cell = alloca i32
  %old = trunc i64 %mode to i32
  store i32 %old, ptr %cell
  call void @llvm.x86.sse.ldmxcsr(ptr %cell)
  ret void
}
