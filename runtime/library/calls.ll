; What the functions of an exported library share. model.h declares the first two types and the statuses.

%workspace = type { ptr, i64, ptr, [512 x i8] } ; memory, bytes, team, message
%host_team = type { i32, ptr }                  ; threads, run
%job = type { ptr, ptr, ptr, ptr, ptr, i64, i32 } ; an entry point, its first four arguments, threads, result
%tensor = type { ptr, i64, i64 }                ; name, offset, bytes

declare i32 @snprintf(ptr, i64, ptr, ...)
declare i32 @strcmp(ptr, ptr)
declare i32 @sched_yield()

@tl.integer = private constant [5 x i8] c"%lld\00"
@tl.number = private constant [6 x i8] c"%.10g\00"

define internal ptr @tl.memory(ptr %workspace) nounwind {
  %memory = load ptr, ptr %workspace
  ret ptr %memory
}

define internal i64 @tl.bytes(ptr %workspace) nounwind {
  %field = getelementptr %workspace, ptr %workspace, i64 0, i32 1
  %bytes = load i64, ptr %field
  ret i64 %bytes
}

define internal ptr @tl.host_team(ptr %workspace) nounwind {
  %field = getelementptr %workspace, ptr %workspace, i64 0, i32 2
  %team = load ptr, ptr %field
  ret ptr %team
}

define internal ptr @tl.message(ptr %workspace) nounwind {
  %message = getelementptr %workspace, ptr %workspace, i64 0, i32 3
  ret ptr %message
}

define internal i32 @tl.threads(ptr %workspace) nounwind {
entry:
  %team = call ptr @tl.host_team(ptr %workspace)
  %is_alone = icmp eq ptr %team, null
  br i1 %is_alone, label %alone, label %together
alone:
  ret i32 1
together:
  %threads = load i32, ptr %team
  ret i32 %threads
}

; One thread's part of a job.
define internal void @tl.work(ptr %job, i32 %thread) nounwind {
entry:
  %fields = load { ptr, ptr, ptr, ptr, ptr, i64 }, ptr %job
  %entry_point = extractvalue { ptr, ptr, ptr, ptr, ptr, i64 } %fields, 0
  %arguments = extractvalue { ptr, ptr, ptr, ptr, ptr, i64 } %fields, 1
  %sizes = extractvalue { ptr, ptr, ptr, ptr, ptr, i64 } %fields, 2
  %arena = extractvalue { ptr, ptr, ptr, ptr, ptr, i64 } %fields, 3
  %team = extractvalue { ptr, ptr, ptr, ptr, ptr, i64 } %fields, 4
  %threads = extractvalue { ptr, ptr, ptr, ptr, ptr, i64 } %fields, 5
  %number = zext i32 %thread to i64
  %site = call i32 %entry_point(ptr %arguments, ptr %sizes, ptr %arena, ptr %team, i64 %number, i64 %threads, i64 1)
  %is_first = icmp eq i32 %thread, 0
  br i1 %is_first, label %record, label %done
record:
  %result = getelementptr %job, ptr %job, i64 0, i32 6
  store i32 %site, ptr %result
  br label %done
done:
  ret void
}

; Run an entry point in the workspace, and return its status. `formats` has a message for each of its sites, in which
; %1$s is the row, %2$s the value and %3$s the sizes, as `describe` spells them.
define internal i32 @tl.enter(ptr %workspace, ptr %entry_point, ptr %arguments, ptr %sizes, i32 %threads, ptr %formats,
                              ptr %describe, ptr %given_sizes) noinline nounwind {
entry:
  %job = alloca %job
  %team = alloca [192 x i8], align 64 ; as in threads.ll
  %row_text = alloca [32 x i8]
  %value_text = alloca [32 x i8]
  %sizes_text = alloca [256 x i8]
  call void @llvm.memset(ptr %team, i8 0, i64 192, i1 false)
  %yield = getelementptr i8, ptr %team, i64 160
  store ptr @sched_yield, ptr %yield
  %memory = call ptr @tl.memory(ptr %workspace)
  %beyond = getelementptr i8, ptr %memory, i64 63
  %arena = call ptr @llvm.ptrmask(ptr %beyond, i64 -64)
  %count = zext i32 %threads to i64
  %job0 = insertvalue %job zeroinitializer, ptr %entry_point, 0
  %job1 = insertvalue %job %job0, ptr %arguments, 1
  %job2 = insertvalue %job %job1, ptr %sizes, 2
  %job3 = insertvalue %job %job2, ptr %arena, 3
  %job4 = insertvalue %job %job3, ptr %team, 4
  %job5 = insertvalue %job %job4, i64 %count, 5
  store %job %job5, ptr %job
  %is_alone = icmp eq i32 %threads, 1
  br i1 %is_alone, label %alone, label %together
alone:
  call void @tl.work(ptr %job, i32 0)
  br label %finished
together:
  %host_team = call ptr @tl.host_team(ptr %workspace)
  %run_field = getelementptr %host_team, ptr %host_team, i64 0, i32 1
  %run = load ptr, ptr %run_field
  call void %run(ptr %host_team, ptr @tl.work, ptr %job)
  br label %finished
finished:
  %result = getelementptr %job, ptr %job, i64 0, i32 6
  %site = load i32, ptr %result
  %is_fine = icmp eq i32 %site, 0
  br i1 %is_fine, label %fine, label %explain
fine:
  ret i32 0
explain:
  %failure_field = getelementptr i8, ptr %team, i64 128
  %failure = load { i64, i64, i64, double }, ptr %failure_field
  %failed_after = extractvalue { i64, i64, i64, double } %failure, 0
  %row = extractvalue { i64, i64, i64, double } %failure, 2
  %value = extractvalue { i64, i64, i64, double } %failure, 3
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %row_text, i64 32, ptr @tl.integer, i64 %row)
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %value_text, i64 32, ptr @tl.number, double %value)
  call void %describe(ptr %sizes_text, i64 256, ptr %given_sizes)
  %index = sub i32 %site, 1
  %format_field = getelementptr ptr, ptr %formats, i32 %index
  %format = load ptr, ptr %format_field
  %message = call ptr @tl.message(ptr %workspace)
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %message, i64 512, ptr %format, ptr %row_text, ptr %value_text, ptr %sizes_text)
  %is_of_sizes = icmp eq i64 %failed_after, 0
  %status = select i1 %is_of_sizes, i32 1, i32 2
  ret i32 %status
}

; The row of that name, or the null-named one that ends the table.
define internal ptr @tl.find_tensor(ptr %table, ptr %wanted) nounwind {
entry:
  br label %look
look:
  %row = phi ptr [%table, %entry], [%next, %compare]
  %name = load ptr, ptr %row
  %is_end = icmp eq ptr %name, null
  br i1 %is_end, label %done, label %compare
compare:
  %order = call i32 @strcmp(ptr %name, ptr %wanted)
  %is_it = icmp eq i32 %order, 0
  %next = getelementptr %tensor, ptr %row, i64 1
  br i1 %is_it, label %done, label %look
done:
  ret ptr %row
}
