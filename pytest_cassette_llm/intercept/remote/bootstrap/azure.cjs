// Node runs this file as it starts, if llm_server.env() has made OPENAI_BASE_URL up.
//
// `new OpenAI()` needs that variable. `new AzureOpenAI()` reads it too, and then either ignores its
// endpoint or throws. No value suits both, so the second one alone doesn't see it.
"use strict";

const madeUp = process.env.OPENAI_BASE_URL;

process.env = new Proxy(process.env, {
  get(variables, name) {
    const value = variables[name];
    const isOurs = name === "OPENAI_BASE_URL" && value === madeUp;
    return isOurs && /new _?AzureOpenAI/.test(new Error().stack) ? undefined : value;
  },
  set: (variables, name, value) => Reflect.set(variables, name, value),
});
