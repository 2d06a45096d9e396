const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const command = workspace.getConfiguration("tlflow").get("path");
  client = new LanguageClient("tlflow", "TL", { command, args: ["lsp"] }, { documentSelector: [{ language: "tl" }] });
  return client.start();
};

exports.deactivate = () => client?.stop();
