struct HashSet<T> { members: HashMap<T, bool> }

impl HashSet<T> {
    // An empty set. It keeps its values in the order of their insertion.
    fn new() -> HashSet<T> { HashSet(HashMap::new()) }

    // The number of values.
    fn len(self) -> i64 { self.members.len() }

    // Whether it has no values.
    fn is_empty(self) -> bool { self.members.is_empty() }

    // Whether the value is there.
    fn contains(self, value: T) -> bool { self.members.contains_key(value) }

    // Adds a value, and says whether it is new.
    fn insert(self, value: T) -> bool {
        let is_new = !self.contains(value);
        self.members.insert(value, true);
        is_new
    }

    // Takes a value out, and says whether it was there.
    fn remove(self, value: T) -> bool { self.members.remove(value).is_some() }

    // Takes every value out.
    fn clear(self) { self.members.clear(); }

    // The values; `for` runs over these.
    fn iter(self) -> Vec<T> { self.members.keys() }

    // The values that are in either set.
    fn union(self, other: HashSet<T>) -> HashSet<T> {
        let values = self.iter();
        values.extend(other.iter());
        set_of(values)
    }

    // The values that are in both.
    fn intersection(self, other: HashSet<T>) -> HashSet<T> { set_of(self.iter().filter(|value| other.contains(value))) }

    // The values that the other lacks.
    fn difference(self, other: HashSet<T>) -> HashSet<T> { set_of(self.iter().filter(|value| !other.contains(value))) }

    // Whether the other has every one of its values.
    fn is_subset(self, other: HashSet<T>) -> bool { self.difference(other).is_empty() }
}

impl Display for HashSet<T> {
    fn fmt(self) -> String {
        let listed = self.iter().to_string();
        "{" + listed.substring(1, listed.len() - 2) + "}"
    }
}

fn set_of<T>(values: Vec<T>) -> HashSet<T> {
    let set = HashSet::new();
    for value in values { set.insert(value); }
    set
}
