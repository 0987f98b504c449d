// Prints the type of a webhook's event, if the Standard Webhooks library accepts its signature.
import { Webhook } from "standardwebhooks";

const [secret, headers, body] = process.argv.slice(2);
console.log(new Webhook(secret).verify(body, JSON.parse(headers)).type);
