// Two stacks, back to back. When one runs out it takes half of the other, so each operation is quick on average.
struct VecDeque<T> { front_reversed: Vec<T>, back_in_order: Vec<T> }

impl VecDeque<T> {
    // An empty queue, which is quick at both ends.
    fn new() -> VecDeque<T> { VecDeque(Vec::new(), Vec::new()) }

    // The number of elements.
    fn len(self) -> i64 { self.front_reversed.len() + self.back_in_order.len() }

    // Whether it has no elements.
    fn is_empty(self) -> bool { self.len() == 0 }

    // Adds an element at the front.
    fn push_front(self, value: T) { self.front_reversed.push(value); }

    // Adds an element at the back.
    fn push_back(self, value: T) { self.back_in_order.push(value); }

    // Takes the first element off.
    fn pop_front(self) -> Option<T> { pop_either(self.front_reversed, self.back_in_order) }

    // Takes the last element off.
    fn pop_back(self) -> Option<T> { pop_either(self.back_in_order, self.front_reversed) }

    // An element, or `None` outside the range. `queue[i]` gives it too, or an error.
    fn get(self, i: i64) -> Option<T> {
        let ahead = self.front_reversed.len();
        if i < ahead { self.front_reversed.get(ahead - 1 - i) } else { self.back_in_order.get(i - ahead) }
    }

    // The first element.
    fn front(self) -> Option<T> { self.get(0) }

    // The last element.
    fn back(self) -> Option<T> { self.get(self.len() - 1) }

    // Whether an element equals the value.
    fn contains(self, value: T) -> bool { self.front_reversed.contains(value) || self.back_in_order.contains(value) }

    // Takes every element out.
    fn clear(self) {
        self.front_reversed.clear();
        self.back_in_order.clear();
    }

    // The elements, from the front; `for` runs over these.
    fn iter(self) -> Vec<T> {
        let items = self.front_reversed.slice(0, self.front_reversed.len());
        items.reverse();
        items.extend(self.back_in_order);
        items
    }
}

impl Index<i64> for VecDeque<T> {
    fn index(self, i: i64) -> T {
        if let Some(value) = self.get(i) { value } else { panic("the index {} is outside 0..{}", i, self.len()) }
    }
}

impl IndexMut<i64> for VecDeque<T> {
    fn set(self, i: i64, value: T) {
        self.index(i);
        let ahead = self.front_reversed.len();
        if i < ahead { self.front_reversed[ahead - 1 - i] = value; } else { self.back_in_order[i - ahead] = value; }
    }
}

impl PartialEq for VecDeque<T> {
    fn eq(self, other: VecDeque<T>) -> bool { self.iter() == other.iter() }
}

impl Display for VecDeque<T> {
    fn fmt(self) -> String { self.iter().to_string() }
}

fn pop_either<T>(near: Vec<T>, far: Vec<T>) -> Option<T> {
    if near.is_empty() {
        let half = (far.len() + 1) / 2;
        let kept = far.slice(half, far.len());
        near.extend(far.slice(0, half));
        near.reverse();
        far.clear();
        far.extend(kept);
    }
    near.pop()
}
