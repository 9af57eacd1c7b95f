declare const Vue: typeof import("vue");
