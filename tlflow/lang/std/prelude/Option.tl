impl Option<T> {
    // The function's result for the value inside, or `None`.
    fn and_then<U>(self, f: Fn(T) -> Option<U>) -> Option<U> { f(self?) }

    // This if it is `Some`, or else the other.
    fn or(self, other: Option<T>) -> Option<T> { if self.is_some() { self } else { other } }

    // The value inside, or else the function's result.
    fn unwrap_or_else(self, f: Fn() -> T) -> T { if let Some(value) = self { value } else { f() } }

    // `Ok` with the value inside, or else this error.
    fn ok_or<E>(self, error: E) -> Result<T, E> { if let Some(value) = self { Ok(value) } else { Err(error) } }
}
