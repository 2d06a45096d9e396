impl HashMap<K, V> {
    // Each key with its value.
    fn entries(self) -> Vec<(K, V)> { self.keys().zip(self.values()) }

    // As `entries`; `for` runs over these.
    fn iter(self) -> Vec<(K, V)> { self.entries() }

    // A key's value, or else the default.
    fn get_or_default(self, key: K, default: V) -> V { self.get(key).unwrap_or(default) }
}
