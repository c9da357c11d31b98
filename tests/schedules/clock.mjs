// Preloaded into a function, whose clock then starts at the time in NOW.
const ahead = Date.parse(process.env.NOW) - Date.now();
const realNow = Date.now;
Date.now = () => realNow() + ahead;
