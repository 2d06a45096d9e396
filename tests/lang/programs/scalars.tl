let (third, precise): (f32, f64) = (1.0 / 3.0, 1.0 / 3.0);
println("{} {} {}", third, precise, third + precise); //> 0.33333334 0.3333333333333333 0.666666676600774
println("{} {} {} {}", 2.0, 0.1, 1e20, 1e-7); //> 2 0.1 100000000000000000000 0.0000001
println("{} {}", 16777216.0 + 1.0, 0.1 + 0.2); //> 16777216 0.3
println("{} {} {}", 1.0 / 0.0, -1.0 / 0.0, 0.0 / 0.0); //> inf -inf NaN
println("{} {}", 1 + 0.5, 7 / 2.0); //> 1.5 3.5
println("{} {} {} {}", 1.0 % 0.1, -1e10 % 3.0, 5.0 % (1.0 / 0.0), 5.0 % 0.0); //> 0.09999999 -1 5 NaN

let (byte, small, unsigned, size): (u8, i32, u32, usize) = (200, -5, 4000000000, 3);
println("{} {} {} {}", byte + byte, byte + 100, small * size, unsigned + unsigned); //> 144 300 -15 3705032704
println("{} {} {} {}", byte + small, unsigned + small, byte * 0.5, byte / 3u8); //> 195 3999999995 100 66
println("{} {}", 9223372036854775807 + 1, 0x9E3779B97F4A7C15 * 3); //> -9223372036854775808 -2691343689449507777
println("{} {} {} {} {}", 2.9 as i64, -2.9 as i64, 300 as u8, 1e10 as i32, -1.0 as u32); //> 2 -2 44 2147483647 0
println("{} {} {} {}", true as i64, 'a' as i64, 98 as Char, (0.0 / 0.0) as i64); //> 1 97 b 0

let mut copied = size;
copied += 1;
println("{} {}", size, copied); //> 3 4

let x = 0.5;
println("{} {} {} {}", (-x).abs(), x.acos(), 2.0.acosh(), x.asin()); //> 0.5 1.0471976 1.316958 0.5235988
println("{} {} {} {}", x.asinh(), x.atan(), 1.0.atan2(-1.0), 0.0.atanh()); //> 0.4812118 0.4636476 2.3561945 0
println("{} {} {} {}", (-27.0).cbrt(), (-x).ceil(), x.copysign(-2.0), x.cos()); //> -3 -0 -0.5 0.87758255
println("{} {} {} {}", 0.0.cosh(), 1.0.exp(), 3.0.exp2(), 1e-10.exp_m1()); //> 1 2.7182817 8 0.0000000001
println("{} {} {} {}", (-x).floor(), (-2.25).fract(), 3.0.hypot(4.0), 2.0.ln()); //> -1 -0.25 5 0.6931472
println("{} {} {} {}", 1e-10.ln_1p(), 8.0.log(2.0), 1000.0.log10(), 8.0.log2()); //> 0.0000000001 3 3 3
println("{} {} {} {}", 2.0.pow(3), 9.0.powf(0.5), (-2.0).powi(-3), 4.0.recip()); //> 8 3 -0.125 0.25
println("{} {} {} {}", 2.5.round(), (-0.5).round(), 0.0.signum(), (-3.0).signum()); //> 3 -1 1 -1
println("{} {} {} {}", x.sin(), 0.0.sinh(), 2.0.sqrt(), 0.0.tan()); //> 0.47942555 0 1.4142135 0
println("{} {} {} {}", 20.0.tanh(), 3.14159265.to_degrees(), 180.0.to_radians(), (-2.7).trunc()); //> 1 180 3.1415927 -2
println("{} {} {} {}", (-1.0).sqrt(), 0.0.ln(), 100.0.exp(), (1.0 / 0.0).sin()); //> NaN -inf inf NaN
let nan = 0.0 / 0.0;
println("{} {} {} {} {}", x.min(0.25), nan.max(x), x.min(nan), 7.0.clamp(0.0, 1.0), x.to_string() + "!"); //> 0.25 0.5 0.5 1 0.5!
println("{} {} {}", nan.is_nan(), x.is_finite(), precise.sqrt()); //> true true 0.5773502691896257

let n = -7;
println("{} {} {} {} {}", n.abs(), n.signum(), n.pow(3), n.div_euclid(2), n.rem_euclid(-2)); //> 7 -1 -343 -4 1
println("{} {} {} {}", n.is_positive(), n.is_negative(), n.min(2), n.max(2)); //> false true -7 2
println("{} {} {}", n.clamp(-1, 1), n.to_string().len(), byte.pow(2)); //> -1 2 64
