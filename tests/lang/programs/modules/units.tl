use geometry::*;

fn unit_area() -> i64 { area(Square::new(1)) }
