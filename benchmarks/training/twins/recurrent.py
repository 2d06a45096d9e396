"""Recurrent networks."""

from torch import nn


class Gru(nn.Module):
    def __init__(self, inputs, hidden, outputs):
        super().__init__()
        self.gru, self.head = nn.GRU(inputs, hidden, batch_first=True), nn.Linear(hidden, outputs)

    def forward(self, series):
        return self.head(self.gru(series)[1][0])


class LstmLanguageModel(nn.Module):
    def __init__(self, vocab, width, layers):
        super().__init__()
        self.embedding = nn.Embedding(vocab, width)
        self.stack = nn.LSTM(width, width, num_layers=layers, batch_first=True)
        self.decoder = nn.Linear(width, vocab)

    def forward(self, words):
        states, _ = self.stack(self.embedding(words))
        return self.decoder(states)
