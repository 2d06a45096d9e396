println("geometry is loaded once");
let sides = 4;

pub struct Square { side: i64 }
impl Square {
    fn new(side: i64) -> Square { Square(side) }
}
pub fn perimeter(square: Square) -> i64 { sides * square.side }
pub fn area(square: Square) -> i64 { square.side * square.side }
