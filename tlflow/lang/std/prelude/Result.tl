impl Result<T, E> {
    // The function's result for the value inside, or the error.
    fn and_then<U>(self, f: Fn(T) -> Result<U, E>) -> Result<U, E> { f(self?) }

    // This if it is `Ok`, or else the other.
    fn or<F>(self, other: Result<T, F>) -> Result<T, F> { if let Ok(value) = self { Ok(value) } else { other } }

    // With the function applied to the error inside.
    fn map_err<F>(self, f: Fn(E) -> F) -> Result<T, F> {
        match self {
            Ok(value) => Ok(value),
            Err(error) => Err(f(error)),
        }
    }

    // The value inside, or else the function's result for the error.
    fn unwrap_or_else(self, f: Fn(E) -> T) -> T {
        match self {
            Ok(value) => value,
            Err(error) => f(error),
        }
    }

    // The value inside, or `None` for an error.
    fn ok(self) -> Option<T> { if let Ok(value) = self { Some(value) } else { None } }
}
