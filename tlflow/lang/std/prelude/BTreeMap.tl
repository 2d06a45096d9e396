// A sorted Vec finds a key as quickly as a tree does. Adding one moves those after it, but in one block.
struct BTreeMap<K, V> { sorted_keys: Vec<K>, sorted_values: Vec<V> }

impl BTreeMap<K, V> {
    // An empty map. It keeps its keys, which are numbers or strings, in rising order.
    fn new() -> BTreeMap<K, V> { BTreeMap(Vec::new(), Vec::new()) }

    // The number of keys.
    fn len(self) -> i64 { self.sorted_keys.len() }

    // Whether it has no keys.
    fn is_empty(self) -> bool { self.len() == 0 }

    // Whether the key is there.
    fn contains_key(self, key: K) -> bool { search(self.sorted_keys, key).is_ok() }

    // A key's value. `map[key]` gives it too, or an error.
    fn get(self, key: K) -> Option<V> {
        match search(self.sorted_keys, key) {
            Ok(at) => Some(self.sorted_values[at]),
            Err(_) => None,
        }
    }

    // Sets a key's value, and gives the one that it had.
    fn insert(self, key: K, value: V) -> Option<V> {
        match search(self.sorted_keys, key) {
            Ok(at) => {
                let old = self.sorted_values[at];
                self.sorted_values[at] = value;
                Some(old)
            }
            Err(at) => {
                self.sorted_keys.insert(at, key);
                self.sorted_values.insert(at, value);
                None
            }
        }
    }

    // Takes a key out, and gives its value.
    fn remove(self, key: K) -> Option<V> {
        let at = search(self.sorted_keys, key).ok()?;
        self.sorted_keys.remove(at);
        Some(self.sorted_values.remove(at))
    }

    // Takes every key out.
    fn clear(self) {
        self.sorted_keys.clear();
        self.sorted_values.clear();
    }

    // The keys.
    fn keys(self) -> Vec<K> { self.sorted_keys.slice(0, self.len()) }

    // The values, in the order of their keys.
    fn values(self) -> Vec<V> { self.sorted_values.slice(0, self.len()) }

    // Each key with its value.
    fn entries(self) -> Vec<(K, V)> { self.sorted_keys.zip(self.sorted_values) }

    // As `entries`; `for` runs over these.
    fn iter(self) -> Vec<(K, V)> { self.entries() }

    // The lowest key with its value.
    fn first_key_value(self) -> Option<(K, V)> { entry(self, 0) }

    // The highest key with its value.
    fn last_key_value(self) -> Option<(K, V)> { entry(self, self.len() - 1) }
}

impl Index<K> for BTreeMap<K, V> {
    fn index(self, key: K) -> V {
        if let Some(value) = self.get(key) { value } else { panic("this BTreeMap has no key {}", key) }
    }
}

impl IndexMut<K> for BTreeMap<K, V> {
    fn set(self, key: K, value: V) { self.insert(key, value); }
}

impl Display for BTreeMap<K, V> {
    fn fmt(self) -> String {
        let map = HashMap::new();
        for (key, value) in self { map.insert(key, value); }
        map.to_string()
    }
}

fn entry<K, V>(map: BTreeMap<K, V>, at: i64) -> Option<(K, V)> {
    Some((map.sorted_keys.get(at)?, map.sorted_values[at]))
}

// Where the key is, or else where it belongs.
fn search<K>(keys: Vec<K>, key: K) -> Result<i64, i64> {
    let (mut low, mut high) = (0, keys.len());
    while low < high {
        let middle = (low + high) / 2;
        if keys[middle] < key { low = middle + 1; } else { high = middle; }
    }
    if low < keys.len() && keys[low] == key { Ok(low) } else { Err(low) }
}
