// Uses each method for jobs, and prints what it got.
import { createRequire } from "node:module";

const [folder, apiUrl, apiKey, site, stuck] = process.argv.slice(2);
const { Firecrawl } = createRequire(`${folder}/`)("@mendable/firecrawl-js");
const client = new Firecrawl({ apiUrl, apiKey });
const titles = (documents) => documents.map((one) => one.metadata.title).sort();

async function watched() {
  const { id } = await client.startBatchScrape([`${site}1`, `${site}2`], { idempotencyKey: "js" });
  const watcher = client.watcher(id, { kind: "batch", pollInterval: 1 });
  const documents = [];
  watcher.on("document", (one) => documents.push(one));
  await watcher.start();
  return titles(documents);
}

async function cancelled() {
  const { id } = await client.startCrawl(stuck);
  const isActive = (await client.getActiveCrawls()).crawls.some((one) => one.id === id);
  return [isActive, await client.cancelCrawl(id), (await client.getCrawlStatus(id)).status];
}

async function crawled() {
  const job = await client.crawl(site, { limit: 200, scrapeOptions: { formats: ["links"] }, pollInterval: 1 });
  return [job.status, new Set(titles(job.data)).size, job.data.length, await client.getCrawlErrors(job.id)];
}

const old = async () => titles((await client.v1.batchScrapeUrls([`${site}3`], {}, 1)).data);
console.log(JSON.stringify(await Promise.all([crawled(), watched(), cancelled(), old()])));
