// An identity provider on loopback, which registers any client and takes any password: node provider.ts
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import Provider from "oidc-provider";

const GROUPS: Record<string, string[]> = { dana: ["Compliance Team"], sam: ["Sales Team", "compliance"] };

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(issuer, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  scopes: ["openid", "offline_access", "tools"],
  claims: { openid: ["sub"], groups: ["groups"] },
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId, groups: GROUPS[accountId] }) }),
  extraTokenClaims: (_, token) => ("accountId" in token ? { groups: GROUPS[token.accountId] } : undefined),
  features: {
    registration: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: "tools", accessTokenFormat: "jwt" }),
    },
  },
});
provider.on("server_error", (_, error) => console.error(error));
server.on("request", provider.callback());
console.log(`listening on ${issuer}`);
