; What the threads of one call share. The host zeroes it and sets `yield`.
;
;   byte   0  i32     threads that have arrived at the barrier
;          8  i64     parts that threads have claimed since the barrier last opened
;         64  i32     how often the barrier has opened
;         68  i32     how often the spin count is halved
;        128  i64     0, or the number of repeats up to and with the one that failed
;        136  i64     the failed site, counted from 1
;        144  i64     its row
;        152  double  its value
;        160  ptr     yield: a function that lets other threads run, such as sched_yield
;        168  ptr     a counter for each stage, in a timed library
;        176  ptr     null, or a function that takes the number of an announcement, in a library that has some

; Wait for all threads: spin, and then yield. Yielding can cost a time slice, which threads that have their own cores
; should not pay, while spinning is lost on a thread that shares this core. So the spin count follows how waits ended.
define internal void @tl.barrier(ptr %shared, i64 %threads) noinline nounwind {
entry:
  %alone = icmp eq i64 %threads, 1
  br i1 %alone, label %done, label %arrive
arrive:
  %openings = getelementptr i8, ptr %shared, i64 64
  %halvings_field = getelementptr i8, ptr %shared, i64 68
  %seen = load atomic i32, ptr %openings monotonic, align 4
  %halvings = load atomic i32, ptr %halvings_field monotonic, align 4
  %spin_count = lshr i32 4096, %halvings
  %earlier = atomicrmw add ptr %shared, i32 1 acq_rel
  %arrived = add i32 %earlier, 1
  %all = trunc i64 %threads to i32
  %is_last = icmp eq i32 %arrived, %all
  br i1 %is_last, label %open, label %look
open:
  store atomic i32 0, ptr %shared monotonic, align 4
  %claims = getelementptr i8, ptr %shared, i64 8
  store atomic i64 0, ptr %claims monotonic, align 8
  %next = add i32 %seen, 1
  store atomic i32 %next, ptr %openings release, align 4
  br label %done
look:
  %spins = phi i32 [0, %arrive], [%more, %spin], [%spins, %yielding]
  %is_spinning = icmp ult i32 %spins, %spin_count
  %now = load atomic i32, ptr %openings acquire, align 4
  %is_shut = icmp eq i32 %now, %seen
  br i1 %is_shut, label %wait, label %judge
wait:
  br i1 %is_spinning, label %spin, label %yielding
spin:
  %more = add i32 %spins, 1
  call void @tl.relax()
  br label %look
yielding:
  %field = getelementptr i8, ptr %shared, i64 160
  %yield = load ptr, ptr %field
  %ignored = call i32 %yield()
  br label %look
judge:
  %change = select i1 %is_spinning, i32 -1, i32 1
  %adapted = add i32 %halvings, %change
  %is_in_range = icmp ule i32 %adapted, 6
  br i1 %is_in_range, label %adapt, label %done
adapt:
  store atomic i32 %adapted, ptr %halvings_field monotonic, align 4
  br label %done
done:
  ret void
}

; Into how many of `parts` to split `count` tasks, when the remaining factor splits the `rest` within each.
; A part pays an overhead along each. Fewer win only if they shorten the longest part by a sixteenth.
define internal i64 @tl.parts_along(i64 %count, i64 %rest, i64 %parts, i64 %overhead, i64 %overhead_within) noinline nounwind {
entry:
  %left_over = urem i64 %count, %parts
  %waste = or i64 %left_over, %overhead
  %is_best = icmp eq i64 %waste, 0
  br i1 %is_best, label %done, label %try
try:
  %along = phi i64 [%parts, %entry], [%fewer, %try]
  %best = phi i64 [%parts, %entry], [%chosen, %try]
  %to_beat = phi i64 [-1, %entry], [%shortest, %try]
  %across = udiv i64 %parts, %along
  %tasks = call i64 @tl.largest_share(i64 %count, i64 %along)
  %within = call i64 @tl.largest_share(i64 %rest, i64 %across)
  %height = add i64 %tasks, %overhead
  %width = add i64 %within, %overhead_within
  %longest = mul i64 %height, %width
  %spare = urem i64 %parts, %along
  %divides = icmp eq i64 %spare, 0
  %is_shorter = icmp ult i64 %longest, %to_beat
  %wins = and i1 %divides, %is_shorter
  %margin = lshr i64 %longest, 4
  %next_to_beat = sub i64 %longest, %margin
  %chosen = select i1 %wins, i64 %along, i64 %best
  %shortest = select i1 %wins, i64 %next_to_beat, i64 %to_beat
  %fewer = sub i64 %along, 1
  %is_last = icmp eq i64 %fewer, 0
  br i1 %is_last, label %done, label %try
done:
  %result = phi i64 [%parts, %entry], [%chosen, %try]
  ret i64 %result
}

define internal i64 @tl.largest_share(i64 %count, i64 %parts) alwaysinline nounwind {
  %almost = sub i64 %parts, 1
  %padded = add i64 %count, %almost
  %result = udiv i64 %padded, %parts
  ret i64 %result
}

; The parts of some work: one for each thread, or up to eight each if it has that many to spare.
define internal i64 @tl.parts(i64 %spare, i64 %threads) alwaysinline nounwind {
entry:
  %alone = icmp eq i64 %threads, 1
  %too_few = icmp ult i64 %spare, %threads
  %is_fixed = or i1 %alone, %too_few
  br i1 %is_fixed, label %fixed, label %several
fixed:
  ret i64 %threads
several:
  %each = udiv i64 %spare, %threads
  %capped = call i64 @llvm.umin(i64 %each, i64 8)
  %parts = mul i64 %capped, %threads
  ret i64 %parts
}

; A part that nobody has begun, or else `parts` or more. Each thread begins with the part of its own number.
define internal i64 @tl.claim(ptr %shared, i64 %parts, i64 %threads) alwaysinline nounwind {
entry:
  %has_spares = icmp ugt i64 %parts, %threads
  br i1 %has_spares, label %claim, label %none
none:
  ret i64 %parts
claim:
  %claims = getelementptr i8, ptr %shared, i64 8
  %earlier = atomicrmw add ptr %claims, i64 1 monotonic
  %part = add i64 %earlier, %threads
  ret i64 %part
}

; Run a table of kernels: a function, its rows, its spare parts, whether a barrier comes before it, and whether threads
; share it. `first_timer` is 0 unless this thread times them.
define internal void @tl.run_kernels(ptr %table, i64 %count, ptr %frame, ptr %shared, i64 %thread, i64 %threads, i64 %first_timer) noinline nounwind {
entry:
  %is_timed = icmp ne i64 %first_timer, 0
  %has_company = icmp ugt i64 %threads, 1
  br label %read
read:
  %number = phi i64 [0, %entry], [%following, %next]
  %line = getelementptr { ptr, ptr, i64, i8, i8 }, ptr %table, i64 %number
  %fields = load { ptr, ptr, i64, i8, i8 }, ptr %line
  %function = extractvalue { ptr, ptr, i64, i8, i8 } %fields, 0
  %rows = extractvalue { ptr, ptr, i64, i8, i8 } %fields, 1
  %spare = extractvalue { ptr, ptr, i64, i8, i8 } %fields, 2
  %waits_byte = extractvalue { ptr, ptr, i64, i8, i8 } %fields, 3
  %parallel_byte = extractvalue { ptr, ptr, i64, i8, i8 } %fields, 4
  %waits = trunc i8 %waits_byte to i1
  %is_parallel = trunc i8 %parallel_byte to i1
  %workers = select i1 %is_parallel, i64 %threads, i64 1
  %timer = add i64 %first_timer, %number
  %synchronises = and i1 %waits, %has_company
  br i1 %synchronises, label %barrier, label %choose
barrier:
  call void @tl.barrier(ptr %shared, i64 %threads)
  br label %choose
choose:
  %parts = call i64 @tl.parts(i64 %spare, i64 %workers)
  br label %look
look:
  %part = phi i64 [%thread, %choose], [%claimed, %claim]
  %has_work = icmp ult i64 %part, %parts
  br i1 %has_work, label %start, label %next
start:
  br i1 %is_timed, label %timed, label %plain
plain:
  call void %function(ptr %frame, ptr %rows, i64 %part, i64 %parts)
  br label %claim
timed:
  call void @tl.count_ticks(ptr %shared, i64 0, i64 %timer, i64 -1)
  call void %function(ptr %frame, ptr %rows, i64 %part, i64 %parts)
  call void @tl.count_ticks(ptr %shared, i64 0, i64 %timer, i64 1)
  br label %claim
claim:
  %claimed = call i64 @tl.claim(ptr %shared, i64 %parts, i64 %workers)
  br label %look
next:
  %following = add i64 %number, 1
  %is_last = icmp eq i64 %following, %count
  br i1 %is_last, label %done, label %read
done:
  ret void
}

; The address that a row of a stage's table stands for.
define internal ptr @tl.locate(ptr %frame, ptr %row) alwaysinline nounwind {
  %fields = load { i32, i32, i64, i64 }, ptr %row
  %base_cell = extractvalue { i32, i32, i64, i64 } %fields, 0
  %unit_cell = extractvalue { i32, i32, i64, i64 } %fields, 1
  %units = extractvalue { i32, i32, i64, i64 } %fields, 2
  %bytes = extractvalue { i32, i32, i64, i64 } %fields, 3
  %base_field = getelementptr i64, ptr %frame, i32 %base_cell
  %unit_field = getelementptr i64, ptr %frame, i32 %unit_cell
  %base = load ptr, ptr %base_field
  %unit = load i64, ptr %unit_field
  %start = mul i64 %units, %unit
  %offset = add i64 %start, %bytes
  %address = getelementptr i8, ptr %base, i64 %offset
  ret ptr %address
}

; Record a failed check, unless one has failed already. Only the first thread calls this.
define internal void @tl.report(ptr %shared, i32 %site, i64 %repeat, ptr %row_source, ptr %value_source) noinline nounwind {
entry:
  %failed_after = getelementptr i8, ptr %shared, i64 128
  %row = load i64, ptr %row_source
  %earlier = load atomic i64, ptr %failed_after monotonic, align 8
  %fails = icmp sge i64 %row, 0
  %is_first = icmp eq i64 %earlier, 0
  %counts = and i1 %fails, %is_first
  br i1 %counts, label %record, label %done
record:
  %site_field = getelementptr i8, ptr %shared, i64 136
  %row_field = getelementptr i8, ptr %shared, i64 144
  %value_field = getelementptr i8, ptr %shared, i64 152
  %wide_site = zext i32 %site to i64
  %value = load double, ptr %value_source
  store i64 %wide_site, ptr %site_field
  store i64 %row, ptr %row_field
  store double %value, ptr %value_field
  %repeats = add i64 %repeat, 1
  store atomic i64 %repeats, ptr %failed_after release, align 8
  br label %done
done:
  ret void
}

; Tell the host, if it listens, that some updates are complete. Only the first thread calls this.
define internal void @tl.announce(ptr %shared, i64 %number) noinline nounwind {
entry:
  %field = getelementptr i8, ptr %shared, i64 176
  %listener = load ptr, ptr %field
  %listens = icmp ne ptr %listener, null
  br i1 %listens, label %tell, label %done
tell:
  call void %listener(i64 %number)
  br label %done
done:
  ret void
}

; Whether this repeat failed. The first thread may already have failed in the next one, which all must still finish.
define internal i1 @tl.has_failed(ptr %shared, i64 %repeat) noinline nounwind {
  %field = getelementptr i8, ptr %shared, i64 128
  %failed_after = load atomic i64, ptr %field acquire, align 8
  %repeats = add i64 %repeat, 1
  %result = icmp eq i64 %failed_after, %repeats
  ret i1 %result
}

define internal i32 @tl.failed_site(ptr %shared) noinline nounwind {
  %field = getelementptr i8, ptr %shared, i64 136
  %site = load i64, ptr %field
  %result = trunc i64 %site to i32
  ret i32 %result
}

; Add the clock to a stage's counter, or with a sign of -1 subtract it.
define internal void @tl.count_ticks(ptr %shared, i64 %thread, i64 %stage, i64 %sign) noinline nounwind {
entry:
  %is_first = icmp eq i64 %thread, 0
  br i1 %is_first, label %count, label %done
count:
  %field = getelementptr i8, ptr %shared, i64 168
  %counters = load ptr, ptr %field
  %counter = getelementptr i64, ptr %counters, i64 %stage
  %now = call i64 @tl.clock()
  %change = mul i64 %now, %sign
  %old = load i64, ptr %counter
  %new = add i64 %old, %change
  store i64 %new, ptr %counter
  br label %done
done:
  ret void
}
