mod geometry;
use units;
use geometry::{Square, area};
use geometry::perimeter as around;
use nn::Linear;

//> geometry is loaded once
let square: geometry::Square = geometry::Square::new(3);
println("{} {} {} {}", area(square), around(Square(2)), geometry::area(square), units::unit_area()); //> 9 8 9 1
println(Linear::new(4, 2, bias = false).bias); //> None
