; The heap of native code: structs and Vecs, freed by marking and sweeping.
;
; The roots are the objects that came from Python, and a chain of frames. Only a function that may allocate has a
; frame, in which it keeps its handles. So the others pay nothing, and no count is ever kept.

; The next object; the next to scan, which is also the mark; which words are handles; and the bytes of an element, or
; 0 for a struct. A struct's fields follow. A Vec has its length, its capacity and its elements' address.
%Object = type { ptr, ptr, i64, i64, i64, i64, ptr }
; The frame of the caller, and the number of handles that follow.
%Frame = type { ptr, i64, [0 x ptr] }
; The innermost frame; the objects made here; those from Python; the first to scan; and the bytes made since a sweep,
; less those that it kept.
%Heap = type { ptr, ptr, ptr, ptr, i64 }

declare ptr @malloc(i64)
declare ptr @realloc(ptr, i64)
declare void @free(ptr)

; Null if there is no memory left.
define ptr @tl_new(ptr %heap, i64 %mask, i64 %stride, i64 %bytes) {
  %debt.at = getelementptr %Heap, ptr %heap, i64 0, i32 4
  %debt = load i64, ptr %debt.at
  ; A small heap is still swept seldom, and stays in the cache.
  %is_due = icmp sgt i64 %debt, 1000000
  br i1 %is_due, label %due, label %make
due:
  call void @collect(ptr %heap)
  br label %make
make:
  %list = getelementptr %Heap, ptr %heap, i64 0, i32 1
  %object = call ptr @link(ptr %heap, ptr %list, i64 %mask, i64 %stride, i64 %bytes)
  ret ptr %object
}

define ptr @tl_new_pinned(ptr %heap, i64 %mask, i64 %stride, i64 %bytes) {
  %list = getelementptr %Heap, ptr %heap, i64 0, i32 2
  %object = call ptr @link(ptr %heap, ptr %list, i64 %mask, i64 %stride, i64 %bytes)
  ret ptr %object
}

; Makes room for this many elements, and at least doubles it. False if there is no memory left.
define zeroext i1 @tl_reserve(ptr %heap, ptr %vec, i64 %count) {
  %stride.at = getelementptr %Object, ptr %vec, i64 0, i32 3
  %capacity.at = getelementptr %Object, ptr %vec, i64 0, i32 5
  %elements.at = getelementptr %Object, ptr %vec, i64 0, i32 6
  ; With at most 2^9 bytes an element, no product below overflows.
  %is_possible = icmp ult i64 %count, u0x4000000000000
  br i1 %is_possible, label %grow, label %fail
grow:
  %stride = load i64, ptr %stride.at
  %old = load i64, ptr %capacity.at
  %doubled = shl i64 %old, 1
  %wanted = call i64 @llvm.umax.i64(i64 %count, i64 %doubled)
  %capacity = call i64 @llvm.umax.i64(i64 %wanted, i64 4)
  %bytes = mul i64 %capacity, %stride
  %before = load ptr, ptr %elements.at
  %elements = call ptr @realloc(ptr %before, i64 %bytes)
  %failed = icmp eq ptr %elements, null
  br i1 %failed, label %fail, label %done
done:
  store i64 %capacity, ptr %capacity.at
  store ptr %elements, ptr %elements.at
  call void @owe(ptr %heap, i64 %bytes)
  ret i1 true
fail:
  ret i1 false
}

; Frees all that is not marked, which outside a collection is everything.
define void @tl_sweep(ptr %heap) {
  %made = getelementptr %Heap, ptr %heap, i64 0, i32 1
  %pinned = getelementptr %Heap, ptr %heap, i64 0, i32 2
  call void @sweep(ptr %made)
  call void @sweep(ptr %pinned)
  ret void
}

define internal void @owe(ptr %heap, i64 %bytes) {
  %debt.at = getelementptr %Heap, ptr %heap, i64 0, i32 4
  %debt = load i64, ptr %debt.at
  %more = add i64 %debt, %bytes
  store i64 %more, ptr %debt.at
  ret void
}

define internal ptr @link(ptr %heap, ptr %list, i64 %mask, i64 %stride, i64 %bytes) {
  %stated = add i64 %bytes, 32
  %size = call i64 @llvm.umax.i64(i64 %stated, i64 56)
  %object = call ptr @malloc(i64 %size)
  %failed = icmp eq ptr %object, null
  br i1 %failed, label %done, label %fill
fill:
  %next = load ptr, ptr %list
  %linked = insertvalue %Object zeroinitializer, ptr %next, 0
  %masked = insertvalue %Object %linked, i64 %mask, 2
  %whole = insertvalue %Object %masked, i64 %stride, 3
  store %Object %whole, ptr %object
  store ptr %object, ptr %list
  call void @owe(ptr %heap, i64 %size)
  br label %done
done:
  ret ptr %object
}

define internal void @collect(ptr %heap) noinline {
entry:
  %pinned.at = getelementptr %Heap, ptr %heap, i64 0, i32 2
  %pending.at = getelementptr %Heap, ptr %heap, i64 0, i32 3
  %debt.at = getelementptr %Heap, ptr %heap, i64 0, i32 4
  ; The heap's own address ends the list to scan, so that the last mark is not null either.
  store ptr %heap, ptr %pending.at
  store i64 0, ptr %debt.at
  br label %pins
pins:
  %pin.at = phi ptr [ %pinned.at, %entry ], [ %pin, %one_pin ]
  %pin = load ptr, ptr %pin.at
  %pins_end = icmp eq ptr %pin, null
  br i1 %pins_end, label %frames, label %one_pin
one_pin:
  call void @mark(ptr %heap, ptr %pin)
  br label %pins
frames:
  %frame.at = phi ptr [ %heap, %pins ], [ %frame, %slots ]
  %frame = load ptr, ptr %frame.at
  %frames_end = icmp eq ptr %frame, null
  br i1 %frames_end, label %pending, label %one_frame
one_frame:
  %count.at = getelementptr %Frame, ptr %frame, i64 0, i32 1
  %count = load i64, ptr %count.at
  br label %slots
slots:
  %slot = phi i64 [ 0, %one_frame ], [ %next_slot, %one_slot ]
  %slots_end = icmp eq i64 %slot, %count
  br i1 %slots_end, label %frames, label %one_slot
one_slot:
  %slot.at = getelementptr %Frame, ptr %frame, i64 0, i32 2, i64 %slot
  call void @mark_words(ptr %heap, ptr %slot.at, i64 1)
  %next_slot = add i64 %slot, 1
  br label %slots
pending:
  %object = load ptr, ptr %pending.at
  %pending_end = icmp eq ptr %object, %heap
  br i1 %pending_end, label %done, label %one_object
one_object:
  %mark.at = getelementptr %Object, ptr %object, i64 0, i32 1
  %following = load ptr, ptr %mark.at
  store ptr %following, ptr %pending.at
  call void @scan(ptr %heap, ptr %object)
  br label %pending
done:
  call void @tl_sweep(ptr %heap)
  ret void
}

define internal void @mark(ptr %heap, ptr %object) {
  %is_null = icmp eq ptr %object, null
  br i1 %is_null, label %done, label %look
look:
  %mark.at = getelementptr %Object, ptr %object, i64 0, i32 1
  %mark = load ptr, ptr %mark.at
  %is_new = icmp eq ptr %mark, null
  br i1 %is_new, label %push, label %done
push:
  %pending.at = getelementptr %Heap, ptr %heap, i64 0, i32 3
  %pending = load ptr, ptr %pending.at
  store ptr %pending, ptr %mark.at
  store ptr %object, ptr %pending.at
  br label %done
done:
  ret void
}

define internal void @mark_words(ptr %heap, ptr %words, i64 %mask) {
entry:
  br label %head
head:
  %left = phi i64 [ %mask, %entry ], [ %rest, %one ]
  %ends = icmp eq i64 %left, 0
  br i1 %ends, label %done, label %one
one:
  %position = call i64 @llvm.cttz.i64(i64 %left, i1 true)
  %word.at = getelementptr ptr, ptr %words, i64 %position
  %object = load ptr, ptr %word.at
  call void @mark(ptr %heap, ptr %object)
  %below = sub i64 %left, 1
  %rest = and i64 %left, %below
  br label %head
done:
  ret void
}

; Marks what a live object holds. Its bytes put the next collection off, so that a growing heap costs linear time.
define internal void @scan(ptr %heap, ptr %object) {
  %whole = load %Object, ptr %object
  %mask = extractvalue %Object %whole, 2
  %stride = extractvalue %Object %whole, 3
  call void @owe(ptr %heap, i64 -56)
  %is_struct = icmp eq i64 %stride, 0
  br i1 %is_struct, label %struct, label %vec
struct:
  %fields = getelementptr %Object, ptr %object, i64 0, i32 4
  call void @mark_words(ptr %heap, ptr %fields, i64 %mask)
  ret void
vec:
  %length = extractvalue %Object %whole, 4
  %elements = extractvalue %Object %whole, 6
  %bytes = mul i64 %length, %stride
  %credit = sub i64 0, %bytes
  call void @owe(ptr %heap, i64 %credit)
  %is_plain = icmp eq i64 %mask, 0
  br i1 %is_plain, label %done, label %head
head:
  %offset = phi i64 [ 0, %vec ], [ %next, %one ]
  %ends = icmp eq i64 %offset, %bytes
  br i1 %ends, label %done, label %one
one:
  %element = getelementptr i8, ptr %elements, i64 %offset
  call void @mark_words(ptr %heap, ptr %element, i64 %mask)
  %next = add i64 %offset, %stride
  br label %head
done:
  ret void
}

define internal void @sweep(ptr %list) {
entry:
  br label %head
head:
  %link = phi ptr [ %list, %entry ], [ %object, %keep ], [ %link, %drop ]
  %object = load ptr, ptr %link
  %ends = icmp eq ptr %object, null
  br i1 %ends, label %done, label %one
one:
  %whole = load %Object, ptr %object
  %mark = extractvalue %Object %whole, 1
  %is_dead = icmp eq ptr %mark, null
  br i1 %is_dead, label %drop, label %keep
keep:
  %mark.at = getelementptr %Object, ptr %object, i64 0, i32 1
  store ptr null, ptr %mark.at
  br label %head
drop:
  %next = extractvalue %Object %whole, 0
  store ptr %next, ptr %link
  %stride = extractvalue %Object %whole, 3
  %is_struct = icmp eq i64 %stride, 0
  %last_word = extractvalue %Object %whole, 6
  %elements = select i1 %is_struct, ptr null, ptr %last_word
  call void @free(ptr %elements)
  call void @free(ptr %object)
  br label %head
done:
  ret void
}
