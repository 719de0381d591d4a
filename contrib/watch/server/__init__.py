"""The user's own `luigid`: Luigi's scheduler and page, behind a token, with our page in front."""
