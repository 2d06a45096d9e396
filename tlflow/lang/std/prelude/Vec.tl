impl Vec<T> {
    // Whether the function is true for some element.
    fn any(self, f: Fn(T) -> bool) -> bool {
        for item in self {
            if f(item) { return true; }
        }
        false
    }

    // Whether the function is true for every element.
    fn all(self, f: Fn(T) -> bool) -> bool {
        for item in self {
            if !f(item) { return false; }
        }
        true
    }

    // Each element after its position.
    fn enumerate(self) -> Vec<(i64, T)> {
        let pairs = Vec::new();
        for at in 0..self.len() { pairs.push((at, self[at])); }
        pairs
    }

    // Pairs of elements, as far as the shorter Vec goes.
    fn zip<U>(self, other: Vec<U>) -> Vec<(T, U)> {
        let pairs = Vec::new();
        for at in 0..self.len().min(other.len()) { pairs.push((self[at], other[at])); }
        pairs
    }

    // A copy of the elements from `start` up to `end`, which must lie inside.
    fn slice(self, start: i64, end: i64) -> Vec<T> {
        if start < 0 || start > end || end > self.len() {
            panic("the slice {}..{} is outside 0..{}", start, end, self.len());
        }
        let part = Vec::new();
        for at in start..end { part.push(self[at]); }
        part
    }

    // Where the value first occurs, or -1.
    fn index_of(self, value: T) -> i64 {
        for at in 0..self.len() {
            if self[at] == value { return at; }
        }
        -1
    }

    // The Vec itself, since its methods need no iterator.
    fn iter(self) -> Vec<T> { self }
}

impl Vec<Vec<T>> {
    // The elements of the inner Vecs, one after another.
    fn flatten(self) -> Vec<T> {
        let whole = Vec::new();
        for part in self { whole.extend(part); }
        whole
    }
}
