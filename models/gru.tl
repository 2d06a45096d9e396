use nn::*;

// Reads a window of a series, and predicts `outputs` numbers or class scores from its last state.
struct Forecaster { gru: Gru, head: Linear }

impl Forecaster {
    fn new(inputs: i64, hidden: i64, outputs: i64) -> Forecaster {
        Forecaster(Gru::new(inputs, hidden), Linear::new(hidden, outputs))
    }

    fn forward(self, series: Tensor<f32, [B, T, _]>) -> Tensor<f32, [B, _]> {
        self.head.forward(self.gru.forward(series).select(1, T - 1))
    }
}
