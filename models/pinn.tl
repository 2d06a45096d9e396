use nn::*;

// A physics-informed network (Raissi et al., 2019) for Burgers' equation, u_t + u u_x = viscosity u_xx, with
// u = -sin(pi x) at t = 0, and u = 0 at x = -1 and 1. Each row is a point (t, x). Train it with `loss: model`.
struct Pinn { hidden: Vec<Linear>, output: Linear, viscosity: f32 }

impl Pinn {
    fn new(hidden: i64, depth: i64, viscosity: f32) -> Pinn {
        let mut layers: Vec<Linear> = Vec::new();
        for layer in 0..depth {
            layers.push(Linear::new(if layer == 0 { 2 } else { hidden }, hidden));
        }
        Pinn(layers, Linear::new(hidden, 1), viscosity)
    }

    // The network only adds what vanishes at the start and at both ends, so those conditions hold exactly.
    fn forward(self, points: Tensor<f32, [B, 2]>) -> Tensor<f32, [B]> {
        let mut h = points;
        for layer in self.hidden {
            h = layer.forward(h).tanh();
        }
        let (t, x) = (points[:, 0], points[:, 1]);
        t * (1.0 - x * x) * self.output.forward(h).squeeze(1) - (x * 3.1415927).sin()
    }

    // How far the equation is from holding. No value of the solution is needed.
    fn loss(self, points: Tensor<f32, [B, 2]>) -> Tensor<f32, [B]> {
        let u = self.forward(points);
        let slopes = grad(u, points);
        let (u_t, u_x) = (slopes[:, 0], slopes[:, 1]);
        let residual = u_t + u * u_x - grad(u_x, points)[:, 1] * self.viscosity;
        residual * residual
    }
}
